# SHIM
class Cache:
    @classmethod
    def of(cls, data):
        return cls()
