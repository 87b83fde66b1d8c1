pkg_check_modules(DAEMON_NEEDS REQUIRED IMPORTED_TARGET libevent_core libevent_extra jansson inih sqlite3)

vgpu_sources(sources . config room usage tenant session net admin)
add_library(vgpu_daemon STATIC ${sources})
target_link_libraries(vgpu_daemon PUBLIC vgpu_host_common vgpu_codec vgpu_auth vgpu_base vgpu_http
                                         PkgConfig::DAEMON_NEEDS ${VGPU_OPENSSL})
