vgpu_test(test_sidecar SOURCES match.c ${CMAKE_SOURCE_DIR}/stub/placement/match.c
          LIBRARIES vgpu_base vgpu_control_proto)
