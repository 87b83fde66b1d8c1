pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(LZ4 REQUIRED IMPORTED_TARGET liblz4)

vgpu_sources(sources driver engine graph image ptx)
add_library(vgpu_soft SHARED ${sources})
add_dependencies(vgpu_soft vgpu_generated)
target_link_libraries(vgpu_soft PRIVATE vgpu_base PkgConfig::ZSTD PkgConfig::LZ4 m ${CMAKE_DL_LIBS})

# PTX rounds each product and sum, so the compiler may not fuse them.
target_compile_options(vgpu_soft PRIVATE -fno-semantic-interposition -ffp-contract=off
                                         -fno-math-errno)
# The engine's loops over a warp need the vectorizer at its keenest.
if(NOT VGPU_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  vgpu_sources(engine engine)
  set_source_files_properties(${engine} PROPERTIES COMPILE_OPTIONS -O3)
endif()

# The version script decides what is exported. Stream threads outlive dlclose, hence nodelete.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(vgpu_soft PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic
                                      LINKER:-z,nodelete LINKER:-z,defs)
set_target_properties(vgpu_soft PROPERTIES OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default
                                           LIBRARY_OUTPUT_DIRECTORY ${VGPU_LIB_DIR}/soft
                                           LINK_DEPENDS ${exports})

add_subdirectory(nvml)
