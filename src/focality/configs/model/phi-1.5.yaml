name: microsoft/phi-1_5
