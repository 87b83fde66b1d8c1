find_library(INIH_ARCHIVE libinih.a REQUIRED)

vgpu_sources(sources .)
add_library(vgpu_client STATIC ${sources})
target_link_libraries(vgpu_client PUBLIC vgpu_codec vgpu_auth vgpu_base ${INIH_ARCHIVE})
vgpu_small_frames(vgpu_client 17408) # a control message has 16 KiB
