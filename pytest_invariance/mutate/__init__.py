"""`invariance mutate`: which faults in service would a green contract let through?"""
