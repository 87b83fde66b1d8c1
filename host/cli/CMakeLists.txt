vgpu_sources(sources .)
add_executable(vgpu_host ${sources})
target_link_libraries(vgpu_host PRIVATE vgpu_daemon)
set_target_properties(vgpu_host PROPERTIES OUTPUT_NAME vgpu-host
                                           RUNTIME_OUTPUT_DIRECTORY ${VGPU_BIN_DIR})
