# These ask what vgpu serves, deprecated or not.
add_compile_options(-Wno-deprecated-declarations)

pkg_check_modules(HARNESS_NEEDS REQUIRED IMPORTED_TARGET jansson openssl>=3)

set(generated ${VGPU_GEN_DIR}/nvml_test)
file(GLOB generator ${CMAKE_SOURCE_DIR}/proto/generator/*.py
     ${CMAKE_SOURCE_DIR}/proto/generator/nvml/*.py)
add_custom_command(
  OUTPUT ${generated}/answers.c ${generated}/questions.c
  COMMAND ${Python3_EXECUTABLE} -B -m tests.nvml.generate --compiler ${CMAKE_C_COMPILER}
          --include ${VGPU_CUDA_HEADERS} --out ${generated}
  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
  DEPENDS generate.py ${generator} ${CMAKE_SOURCE_DIR}/proto/nvml.toml
  COMMENT "Generating the NVML test's queries")
set_source_files_properties(${generated}/answers.c ${generated}/questions.c
                            PROPERTIES COMPILE_OPTIONS "-O0;-g0")

# A host takes NVML from its driver's folder, so the stand-in has a copy of the software device.
add_library(nvml_stand_in MODULE stand_in/stand_in.c ${generated}/answers.c)
set_target_properties(nvml_stand_in PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                                               C_VISIBILITY_PRESET default)
target_link_options(nvml_stand_in PRIVATE LINKER:-Bsymbolic)
add_custom_command(OUTPUT libcuda.so.1 DEPENDS vgpu_soft
                   COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:vgpu_soft> libcuda.so.1)
add_custom_target(nvml_stand_in_driver DEPENDS libcuda.so.1 nvml_stand_in)

set(harness ../e2e/harness)
vgpu_sources(sources .)
list(APPEND sources ${harness}/host.c ${harness}/process.c ${harness}/sandbox.c ${harness}/wire.c)
vgpu_test(test_nvml SOURCES ${sources} ${generated}/questions.c
          LIBRARIES vgpu_nvml vgpu_stub vgpu_codec vgpu_auth PkgConfig::HARNESS_NEEDS
                    ${CMAKE_DL_LIBS}
          NEEDS vgpu_cli vgpu_host vgpu_worker vgpu_soft nvml_stand_in_driver)

if(VGPU_PRIVATE_TABLES)
  target_compile_definitions(test_nvml PRIVATE VGPU_PRIVATE_TABLES)
endif()

if(NOT VGPU_SANITIZE)
  add_test(NAME test_nvml_generator
           COMMAND ${Python3_EXECUTABLE} -B -m unittest tests/nvml/test_generator.py
           WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
  set_tests_properties(test_nvml_generator PROPERTIES ENVIRONMENT NVML_INCLUDE=${VGPU_CUDA_HEADERS})
endif()
