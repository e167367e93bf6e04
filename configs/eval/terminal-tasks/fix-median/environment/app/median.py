import sys

numbers = sorted(sys.argv[1:])
print(float(numbers[len(numbers) // 2]))
