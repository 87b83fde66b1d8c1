pkg_check_modules(SHARED_OPENSSL REQUIRED IMPORTED_TARGET openssl>=3)

vgpu_sources(sources .)
add_executable(vgpu_cli ${sources})
target_link_libraries(vgpu_cli PRIVATE vgpu_client vgpu_codec vgpu_auth PkgConfig::SHARED_OPENSSL
                                       ${CMAKE_DL_LIBS})
set_target_properties(vgpu_cli PROPERTIES OUTPUT_NAME vgpu RUNTIME_OUTPUT_DIRECTORY ${VGPU_BIN_DIR})
