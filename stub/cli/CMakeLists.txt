find_library(JANSSON_ARCHIVE libjansson.a REQUIRED)
find_library(EVENT_ARCHIVE libevent.a REQUIRED)

vgpu_sources(sources . sidecar)
add_executable(vgpu_cli ${sources})
target_link_libraries(vgpu_cli PRIVATE vgpu_nccl_topology vgpu_placement vgpu_client vgpu_codec
                                       vgpu_auth vgpu_http
                                       ${VGPU_OPENSSL} ${JANSSON_ARCHIVE} ${EVENT_ARCHIVE}
                                       vgpu_environment ${CMAKE_DL_LIBS})
add_dependencies(vgpu_cli vgpu_nvml vgpu_trampoline vgpu_environment_files)
set_target_properties(vgpu_cli PROPERTIES OUTPUT_NAME vgpu RUNTIME_OUTPUT_DIRECTORY ${VGPU_BIN_DIR})

configure_file(vgpu.1 ${CMAKE_BINARY_DIR}/share/man/man1/vgpu.1 COPYONLY)
configure_file(vgpu.bash ${CMAKE_BINARY_DIR}/share/bash-completion/completions/vgpu COPYONLY)
