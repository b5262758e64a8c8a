# `main` depends on every component, among them the I2S driver and components/whistle.
idf_component_register(SRCS main.c detector.c)
