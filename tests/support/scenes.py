"""Generated scenes as sources and files."""

from actedge.runtime.video import ArraySource, write_video


def scene_source(scene, fps=10, name=None):
    def frames():
        return ((time_s, scene.render(time_s)) for time_s in scene.times(fps))

    return ArraySource(name or f"scene {scene.seed}", frames)


def write_scene(path, scene, fps=10):
    write_video(path, map(scene.render, scene.times(fps)), fps)
    return path
