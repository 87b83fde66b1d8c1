pkg_check_modules(HARNESS_NEEDS REQUIRED IMPORTED_TARGET jansson)

set(generated ${VGPU_GEN_DIR}/marshalling)
set(parser ${CMAKE_SOURCE_DIR}/proto/generator)
add_custom_command(
  OUTPUT ${generated}/forms.c ${generated}/entries.c
  COMMAND ${Python3_EXECUTABLE} -B -m tests.marshalling.generate --compiler ${CMAKE_C_COMPILER}
          --cuda-include ${VGPU_CUDA_HEADERS} --out ${generated}
  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
  DEPENDS generate.py shapes.toml untyped.h ${CMAKE_SOURCE_DIR}/proto/cuda.toml ${parser}/abi.py
          ${parser}/headers.py ${VGPU_CUDA_HEADERS}/cuda.h
  COMMENT "Generating the marshalling test's tables")
# These are tables and one-line functions, so only the time to compile them matters.
set_source_files_properties(${generated}/forms.c ${generated}/entries.c
                            PROPERTIES COMPILE_OPTIONS "-O0;-g0;-fno-sanitize=all")

vgpu_sources(sources common)
add_library(marshalling_common STATIC ${sources} ${generated}/forms.c)
# Each side walks arguments on one thread at a time, and watching that would be most of the run.
target_compile_options(marshalling_common PRIVATE -fno-sanitize=thread)
target_compile_options(marshalling_common PUBLIC -Wno-missing-field-initializers)

vgpu_sources(sources driver)
add_library(marshalling_driver MODULE ${sources} ${generated}/entries.c)
target_link_libraries(marshalling_driver PRIVATE marshalling_common)
set_target_properties(marshalling_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)

vgpu_sources(sources client)
add_executable(marshalling_client ${sources})
target_link_libraries(marshalling_client PRIVATE marshalling_common vgpu_stub ${CMAKE_DL_LIBS})
set_target_properties(marshalling_client PROPERTIES SKIP_BUILD_RPATH ON)

set(harness ../e2e/harness)
vgpu_test(test_marshalling
          SOURCES marshalling.c ${harness}/host.c ${harness}/process.c ${harness}/sandbox.c
          LIBRARIES vgpu_codec PkgConfig::HARNESS_NEEDS
          NEEDS vgpu_host vgpu_worker marshalling_driver marshalling_client)
