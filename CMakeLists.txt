cmake_minimum_required(VERSION 3.26)
project(furca LANGUAGES C)

include(csrc/core.cmake)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
python_add_library(_core MODULE USE_SABI 3.11 WITH_SOABI csrc/module.c)
target_link_libraries(_core PRIVATE core)
install(TARGETS _core DESTINATION furca)
