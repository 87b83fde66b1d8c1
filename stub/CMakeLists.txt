add_subdirectory(client)
add_subdirectory(cuda)
add_subdirectory(cli)
