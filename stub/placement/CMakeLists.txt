vgpu_sources(sources .)
add_library(vgpu_placement STATIC ${sources})
target_link_libraries(vgpu_placement PUBLIC vgpu_nccl_topology vgpu_client)
vgpu_small_frames(vgpu_placement 17408) # as vgpu_client
