"""Neural methods: a likelihood × a network × a way to infer."""
