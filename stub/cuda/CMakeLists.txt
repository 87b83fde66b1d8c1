vgpu_sources(sources core memory multihost api)
set(generated stub_callers.c stub_entries.c stub_unserved.c)
list(TRANSFORM generated PREPEND ${VGPU_GEN_DIR}/proto/)
add_library(vgpu_stub SHARED ${sources} ${generated})
add_dependencies(vgpu_stub vgpu_generated)
target_link_libraries(vgpu_stub PRIVATE vgpu_cuda_coders vgpu_placement ${SSL_ARCHIVE}
                                        ${CRYPTO_ARCHIVE} ${CMAKE_DL_LIBS})

if(VGPU_PRIVATE_TABLES)
  find_library(MD_ARCHIVE libmd.a REQUIRED)
  vgpu_sources(private private)
  target_sources(vgpu_stub PRIVATE ${private})
  target_compile_definitions(vgpu_stub PRIVATE VGPU_PRIVATE_TABLES)
  target_link_libraries(vgpu_stub PRIVATE ${MD_ARCHIVE})
endif()

# nodelete: after a dlclose, threads that end and processes that fork still call into it.
target_link_options(vgpu_stub PRIVATE LINKER:--version-script=${VGPU_GEN_DIR}/proto/stub_exports.map
                                      LINKER:-Bsymbolic LINKER:-z,nodelete LINKER:-z,defs)
set_target_properties(vgpu_stub PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                           LIBRARY_OUTPUT_DIRECTORY ${VGPU_LIB_DIR})
vgpu_small_frames(vgpu_stub 8192)
