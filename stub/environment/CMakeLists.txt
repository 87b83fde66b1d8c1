add_library(vgpu_environment STATIC environment.c)

add_library(vgpu_environment_preload MODULE preload.c)
target_link_libraries(vgpu_environment_preload PRIVATE vgpu_environment)
target_link_options(vgpu_environment_preload PRIVATE LINKER:-z,defs)
set_target_properties(vgpu_environment_preload PROPERTIES OUTPUT_NAME vgpu-environment
                                                          LIBRARY_OUTPUT_DIRECTORY ${VGPU_LIB_DIR})
install(TARGETS vgpu_environment_preload DESTINATION lib/vgpu COMPONENT client)

add_library(vgpu_nccl_topology STATIC nccl_topology.c)
target_link_libraries(vgpu_nccl_topology PUBLIC vgpu_base vgpu_control_proto)

add_library(vgpu_nccl_net MODULE nccl_net.c)
set_target_properties(vgpu_nccl_net PROPERTIES OUTPUT_NAME nccl-net-vgpu
                                               LIBRARY_OUTPUT_DIRECTORY ${VGPU_LIB_DIR})
install(TARGETS vgpu_nccl_net DESTINATION lib/vgpu COMPONENT client)

# An archive, so that Python writes no caches beside the libraries.
add_custom_command(OUTPUT ${VGPU_LIB_DIR}/python.zip
                   COMMAND ${CMAKE_COMMAND} -E make_directory ${VGPU_LIB_DIR}
                   COMMAND ${CMAKE_COMMAND} -E tar cf ${VGPU_LIB_DIR}/python.zip --format=zip
                           --mtime=2000-01-01 jax_plugins
                   WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/python
                   DEPENDS python/jax_plugins/vgpu.py)

# The files that the table names. Copy a plain one there with configure_file(... COPYONLY).
set(files python.zip)
list(TRANSFORM files PREPEND ${VGPU_LIB_DIR}/)
add_custom_target(vgpu_environment_files DEPENDS ${files} vgpu_environment_preload vgpu_nccl_net)
install(FILES ${files} DESTINATION lib/vgpu COMPONENT client)
