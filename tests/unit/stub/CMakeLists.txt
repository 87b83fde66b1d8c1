vgpu_test(test_stub SOURCES completion.c ${CMAKE_SOURCE_DIR}/stub/cuda/core/completion.c)
