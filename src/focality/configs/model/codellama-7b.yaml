name: codellama/CodeLlama-7b-hf
