"""The vector units of the ESP32-S3 and P4, which QEMU lacks.

Assembler macros turn each of their instructions into a trap of the same size, and a handler in
runtime_c/emulator/ executes it. docs/verify.md says what that proves.
"""
