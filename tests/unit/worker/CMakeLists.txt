# The modules under test, and what they call. fixture.c stands in for the driver.
set(worker core/backlog.c core/completion.c core/context.c core/failure.c core/host_pages.c
           core/handles.c core/job.c core/lane_stream.c core/own_stream.c core/queue.c
           core/session.c core/driver_log.c quota/gang.c quota/ledger.c quota/ptx_variables.c
           quota/sampler.c quota/time_slice.c process/address_space.c)
list(TRANSFORM worker PREPEND ${CMAKE_SOURCE_DIR}/host/worker/)

find_package(OpenSSL 3 REQUIRED)
vgpu_sources(sources .)
vgpu_test(test_worker SOURCES ${sources} ${worker}
          LIBRARIES vgpu_cuda_coders vgpu_host_common vgpu_codec OpenSSL::SSL
          NEEDS vgpu_generated)
