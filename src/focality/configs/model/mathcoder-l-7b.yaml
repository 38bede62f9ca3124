name: MathLLMs/MathCoder-L-7B
