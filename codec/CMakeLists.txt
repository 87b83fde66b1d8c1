vgpu_sources(sources base)
add_library(vgpu_base STATIC ${sources})

# Each program picks its own OpenSSL: the stub links it in, the others share the system's.
vgpu_sources(sources . transport)
add_library(vgpu_codec STATIC ${sources})
target_link_libraries(vgpu_codec PUBLIC vgpu_base vgpu_control_proto)
