add_subdirectory(client)
add_subdirectory(cuda)
add_subdirectory(nvml)
add_subdirectory(cli)
