find_library(INIH_ARCHIVE libinih.a REQUIRED)

vgpu_sources(sources .)
add_library(vgpu_client STATIC ${sources})
target_link_libraries(vgpu_client PUBLIC vgpu_codec vgpu_auth vgpu_base ${INIH_ARCHIVE})
