# cmake -S examples/c -B build/c -DARTIFACT=$PWD/artifacts/resnet18/cpu && cmake --build build/c
cmake_minimum_required(VERSION 3.12)
project(classify C)

include(ngbuild.cmake)
set(ARTIFACT "" CACHE PATH "The folder of a CPU artifact of the model resnet18")
ngbuild_add_model(resnet18 "${ARTIFACT}")

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE resnet18)
