name: MathLLMs/MathCoder-CL-7B
