vgpu_sources(sources .)
add_library(vgpu_nvml SHARED ${sources} ${VGPU_GEN_DIR}/proto/nvml_stub.c
                             ${VGPU_GEN_DIR}/proto/nvml_unserved.c)
add_dependencies(vgpu_nvml vgpu_nvml_generated)
target_link_libraries(vgpu_nvml PRIVATE vgpu_nvml_coders vgpu_placement ${SSL_ARCHIVE}
                                        ${CRYPTO_ARCHIVE} ${CMAKE_DL_LIBS})

if(VGPU_PRIVATE_TABLES)
  vgpu_sources(private private)
  target_sources(vgpu_nvml PRIVATE ${private})
endif()

# nodelete: after a dlclose, threads that end still call into its OpenSSL.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(vgpu_nvml PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic
                                      LINKER:-z,nodelete LINKER:-z,defs)
set_target_properties(vgpu_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                                           LIBRARY_OUTPUT_DIRECTORY ${VGPU_LIB_DIR}
                                           LINK_DEPENDS ${exports})
