pkg_check_modules(E2E_NEEDS REQUIRED IMPORTED_TARGET jansson openssl>=3 sqlite3)

vgpu_driver_program(scenario programs/scenario.cu KERNELS programs/scenario.cu)

add_library(failing_driver MODULE programs/failing_driver.c)

add_executable(loader programs/loader.c)
target_link_libraries(loader PRIVATE ${CMAKE_DL_LIBS})

vgpu_sources(sources . harness)
# The fuzzer of dispatch replays the same conversations under ASan, and the daemon has one thread.
if(VGPU_SANITIZE)
  list(FILTER sources EXCLUDE REGEX "/compatibility\\.c$")
  # A sanitizer must be the first library, and these preload others.
  list(FILTER sources EXCLUDE REGEX "/preloading\\.c$")
endif()
if(VGPU_SANITIZE STREQUAL thread)
  list(FILTER sources EXCLUDE REGEX "/scarcity\\.c$")
  # These are about counts of round trips, the commands, or the daemon, which has one thread.
  list(FILTER sources EXCLUDE REGEX
       "/(abi|admin|bad_peers|budgets|client_cli|connecting|defaults|environment)\\.c$")
  list(FILTER sources EXCLUDE REGEX
       "/(device_queue|drain|host_cli|own_sessions|pool|queue|tenants|topology|upgrade|users)\\.c$")
  # These are about limits, the sandbox and files. Other suites run the same threads.
  list(FILTER sources EXCLUDE REGEX
       "/(images|isolation|limits|loading|memory_limit|models|neighbours|refusals|versions)\\.c$")
endif()
vgpu_test(test_e2e SOURCES ${sources}
          LIBRARIES vgpu_conversation vgpu_host_common vgpu_auth PkgConfig::E2E_NEEDS
          NEEDS vgpu_cli vgpu_host vgpu_stub vgpu_worker vgpu_soft vgpu_ucx vgpu_cuda_programs
                loader failing_driver)
set_source_files_properties(abi.c PROPERTIES COMPILE_DEFINITIONS CUDA_HEADERS="${VGPU_CUDA_HEADERS}")
# Many of these spend their time waiting for a deadline.
include(ProcessorCount)
ProcessorCount(cores)
math(EXPR jobs "${cores} + 2")
set_property(TEST test_e2e APPEND PROPERTY ENVIRONMENT CRITERION_JOBS=${jobs})
if(NOT VGPU_SANITIZE)
  # The suites whose programs depend most on the device.
  add_test(NAME test_e2e_strict
           COMMAND test_e2e --filter
                   "@(conformance|hosts|quotas|random|remoting|semantics|sharing|time_slices|twins)/*")
  set_tests_properties(test_e2e_strict PROPERTIES TIMEOUT 900
                       ENVIRONMENT "CRITERION_JOBS=${jobs};TEST_STRICT=1")
endif()

vgpu_driver_program(mixture programs/mixture.cu KERNELS programs/mixture.cu)
add_executable(faulty_relay programs/faulty_relay.c)
add_dependencies(test_e2e faulty_relay bench_relay)

vgpu_driver_program(remoting programs/remoting.cu KERNELS programs/remoting.cu)

add_library(old_driver MODULE programs/old_driver.c)
target_compile_definitions(old_driver PRIVATE SOFT_DEVICE="${VGPU_LIB_DIR}/soft/libcuda.so.1")
add_dependencies(test_e2e old_driver)

vgpu_driver_program(exiting programs/exiting.c)
vgpu_runtime_program(exiting_runtime programs/exiting_runtime.cu)
vgpu_driver_program(random_programs ../cuda/random_programs.cu KERNELS ../cuda/random_programs.cu)
vgpu_runtime_program(first_uses programs/first_uses.cu)
vgpu_driver_program(managed programs/managed.cu KERNELS programs/managed.cu)
vgpu_driver_program(notebook programs/notebook.cu KERNELS programs/notebook.cu)
vgpu_driver_program(twins programs/twins.cu KERNELS programs/twins.cu)

foreach(name bad_addresses bad_handles lending older_forms persevering refusals)
  vgpu_driver_program(${name} programs/${name}.c KERNELS ../cuda/support/add.cu)
endforeach()
vgpu_driver_program(budgets programs/budgets.cu KERNELS programs/budgets.cu)
vgpu_driver_program(callback_chain programs/callback_chain.c KERNELS ../cuda/support/add.cu)
vgpu_driver_program(traced programs/traced.cu KERNELS programs/traced.cu)
vgpu_driver_program(images programs/images.c)
vgpu_driver_program(pci_addresses programs/pci_addresses.c)
vgpu_driver_program(private_tables programs/private_tables.c KERNELS ../cuda/support/add.cu)
vgpu_driver_program(time_slices programs/time_slices.cu KERNELS programs/time_slices.cu)

add_library(nosy_driver MODULE programs/nosy_driver.c)
target_link_options(nosy_driver PRIVATE LINKER:--no-as-needed)
target_link_libraries(nosy_driver PRIVATE vgpu_soft vgpu_base ${CMAKE_DL_LIBS})
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)
add_executable(refuse_call programs/refuse_call.c)
target_link_libraries(refuse_call PRIVATE PkgConfig::SECCOMP)
add_dependencies(test_e2e nosy_driver refuse_call)

foreach(name quota_limits quota_model quota_routes zeroing)
  vgpu_driver_program(${name} programs/${name}.c KERNELS ../cuda/support/add.cu)
endforeach()
add_library(packing_driver MODULE programs/packing_driver.c)
target_link_options(packing_driver PRIVATE LINKER:--no-as-needed)
target_link_libraries(packing_driver PRIVATE vgpu_soft ${CMAKE_DL_LIBS})
add_library(picky_driver MODULE programs/picky_driver.c)
target_link_options(picky_driver PRIVATE LINKER:--no-as-needed)
target_link_libraries(picky_driver PRIVATE vgpu_soft ${CMAKE_DL_LIBS})
add_library(dawdling_driver MODULE programs/dawdling_driver.c)
target_link_options(dawdling_driver PRIVATE LINKER:--no-as-needed)
target_link_libraries(dawdling_driver PRIVATE vgpu_soft ${CMAKE_DL_LIBS})
add_dependencies(test_e2e dawdling_driver packing_driver picky_driver)

if(NOT VGPU_SANITIZE)
  vgpu_driver_program(sanitized_addresses ../cuda/addresses.c KERNELS ../cuda/support/add.cu)
  target_compile_options(cuda_sanitized_addresses PRIVATE -fsanitize=address)
  target_link_options(cuda_sanitized_addresses PRIVATE -fsanitize=address)
  vgpu_driver_program(neighbouring_pages programs/neighbouring_pages.c
                      KERNELS ../cuda/support/add.cu)
  add_library(large_pages MODULE programs/large_pages.c)
  add_dependencies(cuda_neighbouring_pages large_pages)
endif()

set(large ${CMAKE_CURRENT_BINARY_DIR}/large_variable)
vgpu_nvcc_compile(-cubin programs/large_variable.cu ${large}.cubin)
vgpu_nvcc_compile("-fatbin;-arch=compute_75;-Xfatbin=-compress-all" programs/large_variable.cu
                  ${large}.ptx.zstd)
vgpu_nvcc_compile("-fatbin;-gencode=arch=compute_90,code=sm_90;-Xfatbin=-compress-all;--compress-mode=speed"
                  programs/large_variable.cu ${large}.elf.lz4)
add_custom_target(large_variable DEPENDS ${large}.cubin ${large}.ptx.zstd ${large}.elf.lz4)
add_dependencies(cuda_quota_routes large_variable)
target_compile_definitions(cuda_quota_routes PRIVATE LARGE_VARIABLE="${large}")
vgpu_driver_program(outlines programs/outlines.cu)
foreach(arch 90 90a 100a)
  set(cubin ${CMAKE_CURRENT_BINARY_DIR}/outlines_${arch}.cubin)
  vgpu_nvcc_compile("-cubin;-arch=sm_${arch}" programs/outlines.cu ${cubin})
  list(APPEND outlines ${cubin})
endforeach()
add_custom_target(outlines_cubin DEPENDS ${outlines})
add_dependencies(test_e2e outlines_cubin)
vgpu_driver_program(versions programs/versions.c)
add_dependencies(test_e2e vgpu_nvml)
vgpu_driver_program(pooled programs/pooled.c)
vgpu_driver_program(window programs/window.c)

foreach(name guest limits lifetime uploads weights)
  vgpu_driver_program(${name} programs/${name}.c KERNELS ../cuda/support/add.cu)
endforeach()
add_library(clinging_driver MODULE programs/clinging_driver.c)
target_link_options(clinging_driver PRIVATE LINKER:--no-as-needed)
target_link_libraries(clinging_driver PRIVATE vgpu_soft PkgConfig::SECCOMP ${CMAKE_DL_LIBS})
add_library(scarce_memory MODULE programs/scarce_memory.c)
add_dependencies(test_e2e clinging_driver scarce_memory)

vgpu_driver_program(hoarding programs/hoarding.c KERNELS ../cuda/support/add.cu)
add_library(leaky_driver MODULE programs/leaky_driver.c)
target_link_options(leaky_driver PRIVATE LINKER:--no-as-needed)
target_link_libraries(leaky_driver PRIVATE vgpu_soft ${CMAKE_DL_LIBS})
add_dependencies(test_e2e leaky_driver)

add_executable(fickle_host programs/fickle_host.c)
add_dependencies(test_e2e fickle_host)
