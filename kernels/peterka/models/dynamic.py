"""What the models with dynamics add to a stream."""

from peterka.models.stream import StreamModel


class DynamicModel(StreamModel):
    """ARX, ARMAX and Auto."""
