from onnx2mcu.cli.main import main

main()
