add_subdirectory(auth)
add_subdirectory(codec)
add_subdirectory(proto)
add_subdirectory(softgpu)
