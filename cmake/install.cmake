# What `cmake --install` copies, and the two Debian packages that `cpack` makes of it.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(programs rowcall rowcall-server rowcall-loadtest)
# Keeps libraries from outside the system's folders, such as a Conda environment's, within reach.
set_target_properties(${programs} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(rowcall_c rowcall_onnx PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(rowcall_onnx PROPERTIES INSTALL_RPATH $ORIGIN)

if(SKBUILD)  # The wheel; see pyproject.toml.
  install(TARGETS ${programs} DESTINATION rowcall/_native/bin)
  install(FILES deploy/rowcall_launcher.py DESTINATION .)
  install(TARGETS rowcall_c rowcall_onnx DESTINATION rowcall/_native)
  install(FILES client/include/rowcall/c.h DESTINATION rowcall/_native/include/rowcall)
  return()
endif()

install(TARGETS ${programs} rowcall_onnx COMPONENT programs)
set_target_properties(rowcall_c PROPERTIES EXPORT_NAME c)
add_library(rowcall::c ALIAS rowcall_c)
install(TARGETS rowcall_c EXPORT rowcall LIBRARY COMPONENT programs
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES proto/rowcall/v1/description.proto proto/rowcall/v1/embedding.proto
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/rowcall/v1 COMPONENT programs)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT programs)

set_target_properties(rowcall_core PROPERTIES EXPORT_NAME engine)
set_target_properties(rowcall_router PROPERTIES EXPORT_NAME router)
add_library(rowcall::engine ALIAS rowcall_core)
add_library(rowcall::router ALIAS rowcall_router)
# The libraries are static, so those that they use must be installed with them.
set(internal rowcall_manifest rowcall_messages rowcall_net)
foreach(target IN LISTS internal)
  string(REPLACE rowcall_ internal_ name ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
endforeach()
install(
  TARGETS rowcall_core rowcall_router ${internal}
  EXPORT rowcall
  ARCHIVE COMPONENT dev
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY core/include/rowcall net/include/rowcall client/include/rowcall TYPE INCLUDE
        COMPONENT dev)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rowcall)
write_basic_package_version_file(rowcall-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT rowcall NAMESPACE rowcall:: FILE rowcall-targets.cmake DESTINATION ${config_dir}
        COMPONENT dev)
install(FILES cmake/rowcall-config.cmake ${PROJECT_BINARY_DIR}/rowcall-config-version.cmake
        DESTINATION ${config_dir} COMPONENT dev)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The Rowcall project")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEB_COMPONENT_INSTALL ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)

  set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME rowcall)
  set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SECTION database)
  set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SHLIBDEPS ON)
  set(CPACK_COMPONENT_PROGRAMS_DESCRIPTION
      "The server, the command line, the load test, librowcall and its ONNX Runtime operator.")

  set(CPACK_DEBIAN_DEV_PACKAGE_NAME rowcall-dev)
  set(CPACK_DEBIAN_DEV_PACKAGE_SECTION libdevel)
  set(CPACK_COMPONENT_DEV_DESCRIPTION "The C++ Router and embedded engine, for CMake projects.")
  # What rowcall-config.cmake looks for. gRPC's own config file insists on its protoc plugins.
  set(needs libabsl-dev libfmt-dev libgrpc++-dev libhwy-dev libprotobuf-dev libspdlog-dev
            libssl-dev libxxhash-dev libzip-dev pkg-config protobuf-compiler-grpc zlib1g-dev)
  list(APPEND needs "rowcall (= ${PROJECT_VERSION})")  # It has the library of rowcall::c.
  list(JOIN needs ", " CPACK_DEBIAN_DEV_PACKAGE_DEPENDS)
  include(CPack)
endif()
