"""Asks a driver for each name in argv at every version, and prints what the shim made of it."""

import ctypes
import json
import sys

driver, process = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)
describe = process.vramwhy_describe_thunk
describe.restype = ctypes.c_char_p


def unwrap(pointer):
    target = ctypes.c_void_p(pointer)
    symbol = describe(ctypes.c_void_p(pointer), ctypes.byref(target))
    return symbol and symbol.decode(), target.value


def exported(symbol):
    return hasattr(driver, symbol) and unwrap(ctypes.cast(driver[symbol], ctypes.c_void_p).value)[1]


answers = []
for name in sys.argv[1:]:
    for version in range(2000, 13100, 10):
        for flags in 0, 1, 2:
            pointer = ctypes.c_void_p()
            status = driver.cuGetProcAddress_v2(
                name.encode(), ctypes.byref(pointer), version, ctypes.c_uint64(flags), None
            )
            if status == 0 and pointer:
                symbol, target = unwrap(pointer.value)
                answers.append([name, version, flags, symbol, exported(symbol or name) == target])
json.dump(answers, sys.stdout)
