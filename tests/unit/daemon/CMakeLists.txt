vgpu_sources(sources .)
vgpu_test(test_daemon SOURCES ${sources} LIBRARIES vgpu_daemon)
