from orthostat import Loss, Mean

R_LOSS = Loss(lambda theta, z, g: (z["y"] - g["m"] - theta * (z["t"] - g["e"])) ** 2, {"m": "y", "e": "t"})
PLUGIN = Loss(lambda theta, z, g: (theta - g["f"][:, 1] + g["f"][:, 0]) ** 2, {"f": Mean("y", by_arm=True)})
