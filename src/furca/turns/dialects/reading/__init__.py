"""The shared parsers: copyable state machines that read markup as it arrives.

Each `step` either consumes text and moves on, or raises before it has changed anything that a
second try would repeat. What a step leaves unread while it waits is short, which keeps the work
linear, and no step decides before it could, so the way the text is cut never shows.
"""
