set(functions ${VGPU_GEN_DIR}/proto/stub_exports.inc)
add_custom_command(OUTPUT ${functions}
                   COMMAND sed -n -E "s/^ +(cu[A-Za-z0-9_]+).$/FUNCTION(\\1)/p"
                           ${VGPU_GEN_DIR}/proto/stub_exports.map > ${functions}
                   DEPENDS vgpu_generated ${VGPU_GEN_DIR}/proto/stub_exports.map
                   VERBATIM)

# It is linked with no library, so that it needs none, nor any version of a symbol.
set(CMAKE_C_STANDARD_LIBRARIES "")
add_library(vgpu_trampoline MODULE trampoline.c ${functions})
target_compile_options(vgpu_trampoline PRIVATE -fno-sanitize=all -fno-stack-protector
                                               -U_FORTIFY_SOURCE)
target_link_options(vgpu_trampoline PRIVATE -nostdlib -fno-sanitize=all LINKER:-z,nodelete
                                            LINKER:-soname,libcuda.so.1)
set_target_properties(vgpu_trampoline PROPERTIES OUTPUT_NAME vgpu-trampoline LINK_LIBRARIES ""
                                                 LIBRARY_OUTPUT_DIRECTORY ${VGPU_LIB_DIR})
