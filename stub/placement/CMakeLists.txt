vgpu_sources(sources .)
add_library(vgpu_placement STATIC ${sources})
target_link_libraries(vgpu_placement PUBLIC vgpu_client)
