# `cmake --install`, in components that can be installed apart.
set(share ${CMAKE_BINARY_DIR}/share)

install(TARGETS vgpu_cli DESTINATION bin COMPONENT client)
install(TARGETS vgpu_stub vgpu_nvml vgpu_trampoline DESTINATION lib/vgpu COMPONENT client)
install(FILES ${share}/man/man1/vgpu.1 DESTINATION share/man/man1 COMPONENT client)
install(FILES ${share}/bash-completion/completions/vgpu
        DESTINATION share/bash-completion/completions COMPONENT client)
install(FILES cdi/vgpu.json cdi/ld.so.preload DESTINATION share/vgpu COMPONENT client)

set(parts client)
if(VGPU_HOST)
  list(APPEND parts host)
  install(TARGETS vgpu_host DESTINATION bin COMPONENT host)
  install(TARGETS vgpu_worker DESTINATION lib/vgpu COMPONENT host)
  install(TARGETS vgpu_soft vgpu_soft_nvml DESTINATION lib/vgpu/soft COMPONENT host)
  install(FILES ${share}/man/man1/vgpu-host.1 DESTINATION share/man/man1 COMPONENT host)
  install(FILES ${share}/man/man5/vgpu-host.conf.5 DESTINATION share/man/man5 COMPONENT host)
  install(FILES ${share}/bash-completion/completions/vgpu-host
          DESTINATION share/bash-completion/completions COMPONENT host)
  install(FILES vgpu-host.service DESTINATION lib/systemd/system COMPONENT host)
endif()

# Both sides use it. It may be missing from a build that made only some targets.
get_target_property(kind vgpu_ucx TYPE)
if(kind STREQUAL MODULE_LIBRARY)
  install(TARGETS vgpu_ucx DESTINATION lib/vgpu COMPONENT ucx OPTIONAL)
  install(FILES ../LICENSE DESTINATION share/doc/vgpu-ucx RENAME copyright COMPONENT ucx)
endif()

foreach(part ${parts})
  install(FILES ../LICENSE DESTINATION share/doc/vgpu-${part} RENAME copyright COMPONENT ${part})
  install(FILES ../CHANGELOG.md DESTINATION share/doc/vgpu-${part} COMPONENT ${part})
  install(DIRECTORY ../docs/ DESTINATION share/doc/vgpu-${part} COMPONENT ${part})
endforeach()
