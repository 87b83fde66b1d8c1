vgpu_sources(sources .)
add_library(vgpu_host_common STATIC ${sources})
target_link_libraries(vgpu_host_common PUBLIC vgpu_codec ${VGPU_OPENSSL})
