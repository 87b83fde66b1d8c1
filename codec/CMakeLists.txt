vgpu_sources(sources base)
list(FILTER sources EXCLUDE REGEX "/http\\.c$")
add_library(vgpu_base STATIC ${sources})

# Each program picks its own OpenSSL: the stub links it in, the others share the system's.
vgpu_sources(sources transport wire cuda)
add_library(vgpu_codec STATIC ${sources})
target_link_libraries(vgpu_codec PUBLIC vgpu_base vgpu_control_proto ${CMAKE_DL_LIBS})
vgpu_small_frames(vgpu_base 12288)
vgpu_small_frames(vgpu_codec 17408)

# Likewise for libevent.
add_library(vgpu_http STATIC base/http.c)

# The ucx transport's plug-in. Without UCX the target is still there, and makes nothing.
if(VGPU_UCX)
  pkg_check_modules(UCX IMPORTED_TARGET ucx>=1.13 ucx-ucs)
endif()
if(VGPU_UCX AND UCX_FOUND)
  vgpu_sources(sources transport/ucx)
  add_library(vgpu_ucx MODULE ${sources} transport/spin.c)
  add_dependencies(vgpu_ucx vgpu_control_proto)
  target_link_libraries(vgpu_ucx PRIVATE vgpu_base PkgConfig::UCX)
  target_link_options(vgpu_ucx PRIVATE LINKER:-z,nodelete LINKER:-z,defs)
  set_target_properties(vgpu_ucx PROPERTIES OUTPUT_NAME vgpu-ucx
                                            LIBRARY_OUTPUT_DIRECTORY ${VGPU_LIB_DIR})
else()
  add_custom_target(vgpu_ucx)
endif()
