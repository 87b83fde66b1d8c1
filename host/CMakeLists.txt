add_subdirectory(daemon)
add_subdirectory(worker)
add_subdirectory(cli)
add_subdirectory(softgpu)
