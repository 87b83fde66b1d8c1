vgpu_test(test_sidecar SOURCES match.c nccl_topology.c ${CMAKE_SOURCE_DIR}/stub/placement/match.c
          LIBRARIES vgpu_nccl_topology vgpu_base vgpu_control_proto)
