vgpu_sources(sources .)
add_executable(vgpu_host ${sources})
target_link_libraries(vgpu_host PRIVATE vgpu_daemon)
set_target_properties(vgpu_host PROPERTIES OUTPUT_NAME vgpu-host
                                           RUNTIME_OUTPUT_DIRECTORY ${VGPU_BIN_DIR})

# A sanitizer's build may be unable to run here, and is never installed.
if(NOT VGPU_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  set(share ${CMAKE_BINARY_DIR}/share)
  file(MAKE_DIRECTORY ${share}/man/man1 ${share}/man/man5 ${share}/bash-completion/completions)
  add_custom_command(
    TARGET vgpu_host POST_BUILD
    COMMAND vgpu_host manual > ${share}/man/man1/vgpu-host.1
    COMMAND vgpu_host manual --settings > ${share}/man/man5/vgpu-host.conf.5
    COMMAND vgpu_host completion > ${share}/bash-completion/completions/vgpu-host)
endif()
