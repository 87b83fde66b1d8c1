# The wheel, which scikit-build-core builds. It puts the client's bin and lib where pip puts them.
cmake_minimum_required(VERSION 3.25)
project(vgpu_wheel LANGUAGES NONE)

set(VGPU_CLIENT "" CACHE PATH "An installed client to pack, in place of building one")

if(NOT VGPU_CLIENT)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import tomllib, importlib.metadata as m; print(m.distribution('nvidia-nvml-dev').locate_file('nvidia/cu13/include'), end='')"
    OUTPUT_VARIABLE headers RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "Building vgpu needs Python 3.11 or later, and pyproject.toml's requirements.")
  endif()
  set(VGPU_CLIENT ${CMAKE_BINARY_DIR}/client)
  cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  include(ExternalProject)
  ExternalProject_Add(
    client
    SOURCE_DIR ${CMAKE_SOURCE_DIR}/../..
    CMAKE_ARGS -DVGPU_HOST=OFF -DVGPU_UCX=OFF -DVGPU_TESTS=OFF -DVGPU_WERROR=OFF
               -DVGPU_SHARED_OPENSSL=OFF -DVGPU_CUDA_HEADERS=${headers}
               -DPython3_EXECUTABLE=${Python_EXECUTABLE} -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}
    BUILD_COMMAND ${CMAKE_COMMAND} --build . --parallel ${cores}
    INSTALL_COMMAND ${CMAKE_COMMAND} --install . --strip --prefix ${VGPU_CLIENT})
endif()

install(PROGRAMS ${VGPU_CLIENT}/bin/vgpu DESTINATION ${SKBUILD_SCRIPTS_DIR})
install(DIRECTORY ${VGPU_CLIENT}/share/man DESTINATION ${SKBUILD_DATA_DIR}/share)
install(DIRECTORY ${VGPU_CLIENT}/share/doc/vgpu-client/third-party
        DESTINATION ${SKBUILD_METADATA_DIR}/licenses OPTIONAL)
# A wheel can't hold links, and a copy of the stub would be a second driver in one process.
install(DIRECTORY ${VGPU_CLIENT}/lib/vgpu DESTINATION ${SKBUILD_DATA_DIR}/lib
        REGEX "/lib(cuda|nvidia-ml)\\.so$" EXCLUDE)
install(FILES ${VGPU_CLIENT}/lib/vgpu/libvgpu-trampoline.so
        DESTINATION ${SKBUILD_DATA_DIR}/lib/vgpu RENAME libcuda.so)
