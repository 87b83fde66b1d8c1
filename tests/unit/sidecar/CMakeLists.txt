vgpu_test(test_sidecar SOURCES fit.c ${CMAKE_SOURCE_DIR}/stub/placement/fit.c
          LIBRARIES vgpu_base vgpu_control_proto)
