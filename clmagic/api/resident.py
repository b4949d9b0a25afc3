"""What a called kernel knows of DeviceArray, which is in a layer above."""


class Resident:
    """A base for the ClArrays that live on the device.

    A call that is given one makes its outputs with that class's `zeros(shape, dtype)`.
    """
