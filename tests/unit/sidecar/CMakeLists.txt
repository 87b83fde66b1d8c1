set(real stub/placement/match.c stub/placement/poll_hosts.c stub/placement/report.c
         host/daemon/tenant/holds.c)
list(TRANSFORM real PREPEND ${CMAKE_SOURCE_DIR}/)
vgpu_test(test_sidecar SOURCES holds.c large_pool.c match.c nccl_topology.c ${real}
          LIBRARIES vgpu_nccl_topology vgpu_base vgpu_control_proto)
target_link_options(test_sidecar PRIVATE LINKER:--wrap=clock_gettime,--wrap=getrandom)
