# Each program picks its own OpenSSL: the stub links it in, the others share the system's.
vgpu_sources(sources .)
add_library(vgpu_auth STATIC ${sources})
target_link_libraries(vgpu_auth PUBLIC vgpu_base)
