# onnx2mcu_add_model(<target> MODEL <file> NAME <name> [CALIBRATION <path>]
#                    [OPTIONS <option>...] [DEPENDS <file>...])
#
# Compiles an ONNX model into an existing target, and again whenever the model, its external
# weights, the calibration data or the options change. In ESP-IDF, <target> is ${COMPONENT_LIB}.
function(onnx2mcu_add_model target)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;NAME;CALIBRATION" "OPTIONS;DEPENDS")
    if(NOT DEFINED arg_MODEL OR NOT DEFINED arg_NAME OR DEFINED arg_UNPARSED_ARGUMENTS)
        message(FATAL_ERROR "Use onnx2mcu_add_model(<target> MODEL <file> NAME <name> ...).")
    endif()
    find_program(ONNX2MCU_EXECUTABLE onnx2mcu)
    if(NOT ONNX2MCU_EXECUTABLE)
        message(FATAL_ERROR "onnx2mcu is not on PATH. Install it, or set ONNX2MCU_EXECUTABLE.")
    endif()

    get_filename_component(model "${arg_MODEL}" ABSOLUTE)
    set(inputs "${model}" ${arg_DEPENDS})
    if(EXISTS "${model}.data")
        list(APPEND inputs "${model}.data")
    endif()
    if(DEFINED arg_CALIBRATION)
        get_filename_component(calibration "${arg_CALIBRATION}" ABSOLUTE)
        list(APPEND arg_OPTIONS --calibration "${calibration}")
        list(APPEND inputs "${calibration}")
        if(IS_DIRECTORY "${calibration}")
            file(GLOB_RECURSE samples CONFIGURE_DEPENDS "${calibration}/*")
            list(APPEND inputs ${samples})
        endif()
    endif()

    set(folder "${CMAKE_CURRENT_BINARY_DIR}/onnx2mcu/${arg_NAME}")
    set(sources "${folder}/${arg_NAME}.c" "${folder}/${arg_NAME}_weights.c")
    set(outputs ${sources} "${folder}/${arg_NAME}.h")
    file(MAKE_DIRECTORY "${folder}")
    add_custom_command(
        OUTPUT ${outputs}
        COMMAND "${ONNX2MCU_EXECUTABLE}" compile "${model}" -o "${folder}" --name "${arg_NAME}"
                ${arg_OPTIONS}
        # onnx2mcu leaves unchanged files alone, and old dates would run it on every build.
        COMMAND "${CMAKE_COMMAND}" -E touch ${outputs}
        DEPENDS ${inputs}
        COMMENT "Compiling the model ${arg_NAME}"
        VERBATIM)
    target_sources(${target} PRIVATE ${outputs})
    target_include_directories(${target} PUBLIC "${folder}")
    set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O2)
    set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES m)
    set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES m)
endfunction()
