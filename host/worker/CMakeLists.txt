pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(UNPACKERS REQUIRED IMPORTED_TARGET libzstd liblz4)

vgpu_sources(sources . process core quota memory multihost api parking nvml)
add_executable(vgpu_worker ${sources} ${VGPU_GEN_DIR}/proto/worker_dispatch.c
                           ${VGPU_GEN_DIR}/proto/nvml_worker.c)
add_dependencies(vgpu_worker vgpu_generated vgpu_nvml_generated)
target_link_libraries(vgpu_worker PRIVATE vgpu_cuda_coders vgpu_nvml_coders vgpu_auth vgpu_host_common
                                          ${VGPU_OPENSSL} PkgConfig::SECCOMP PkgConfig::UNPACKERS
                                          ${CMAKE_DL_LIBS})
target_link_options(vgpu_worker PRIVATE LINKER:--export-dynamic-symbol=ioctl)
set_target_properties(vgpu_worker PROPERTIES OUTPUT_NAME vgpu-worker
                                             RUNTIME_OUTPUT_DIRECTORY ${VGPU_LIB_DIR})
