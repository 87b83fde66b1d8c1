vgpu_sources(sources .)
add_library(vgpu_soft_nvml SHARED ${sources} ../driver/model.c ../driver/strict.c)
add_dependencies(vgpu_soft_nvml vgpu_nvml_generated)
target_link_libraries(vgpu_soft_nvml PRIVATE vgpu_base ${CMAKE_DL_LIBS})

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(vgpu_soft_nvml PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic
                                           LINKER:-z,defs)
set_target_properties(vgpu_soft_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                                                C_VISIBILITY_PRESET default
                                                LIBRARY_OUTPUT_DIRECTORY ${VGPU_LIB_DIR}/soft
                                                LINK_DEPENDS ${exports})

# Whatever needs the software device gets all of it.
add_dependencies(vgpu_soft vgpu_soft_nvml)
